package room

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math"
)

// A Ticket is what a visitor keeps: a place in the line or, once admitted, a pass.
type Ticket struct {
	// ID is never zero, and stays the same from the line to the end of the visit.
	ID       uint64
	Admitted bool
	// Since is when the visitor arrived or, on a pass, was admitted.
	Since int64
	// Seen is when a pass was last issued.
	Seen int64
	// Due is when a waiting visitor is to come back, and Turn when they are expected to be admitted.
	Due, Turn int64
	// Rate is how many visitors a second the issuer could admit. An instance that has just started begins with it.
	// It is zero if the issuer had no line, and the visitor's request was shed by chance.
	Rate float32
	// Backlog names the issuer if that had one, and is otherwise zero. Whoever is admitted elsewhere would add to it.
	Backlog uint16
	// Tries is how often the visitor's turn has come, and their request was shed or met an outage.
	Tries uint8
}

// A token is a ticket as text, in unpadded base64url: a format version; twice Tries, plus 1 for a pass; then in
// big-endian order the ID, Since, Seen or Due, Turn, Rate and Backlog; and the first half
// of an HMAC-SHA256 of those and the room's name.
const (
	tokenFormat = 1
	fieldsSize  = 2 + 4*8 + 4 + 2
	macSize     = sha256.Size / 2
)

// Sign returns the ticket as a token, which only the named room accepts.
func (t Ticket) Sign(key []byte, room string) string {
	data := append(make([]byte, 0, fieldsSize+sha256.Size), tokenFormat, t.Tries<<1)
	stamp := t.Due
	if t.Admitted {
		data[1] |= 1
		stamp = t.Seen
	}
	for _, field := range [...]uint64{t.ID, uint64(t.Since), uint64(stamp), uint64(t.Turn)} {
		data = binary.BigEndian.AppendUint64(data, field)
	}
	data = binary.BigEndian.AppendUint32(data, math.Float32bits(t.Rate))
	data = binary.BigEndian.AppendUint16(data, t.Backlog)
	return base64.RawURLEncoding.EncodeToString(append(data, mac(key, room, data)...))
}

// Verify returns the ticket in a token, if one of the keys signed it for the named room.
func Verify(token, room string, keys [][]byte) (t Ticket, ok bool) {
	if len(token) != base64.RawURLEncoding.EncodedLen(fieldsSize+macSize) {
		return Ticket{}, false
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(token)
	if err != nil || len(data) != fieldsSize+macSize || data[0] != tokenFormat {
		return Ticket{}, false
	}
	for _, key := range keys {
		if hmac.Equal(data[fieldsSize:], mac(key, room, data[:fieldsSize])) {
			return decode(data), true
		}
	}
	return Ticket{}, false
}

func decode(data []byte) Ticket {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(data[2+8*i:])) }
	t := Ticket{
		ID: uint64(field(0)), Since: field(1), Turn: field(3),
		Admitted: data[1]&1 == 1, Tries: data[1] >> 1, Backlog: binary.BigEndian.Uint16(data[fieldsSize-2:]),
		Rate: math.Float32frombits(binary.BigEndian.Uint32(data[fieldsSize-6:])),
	}
	if t.Admitted {
		t.Seen = field(2)
	} else {
		t.Due = field(2)
	}
	return t
}

func mac(key []byte, room string, fields []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(fields)
	h.Write([]byte(room))
	return h.Sum(nil)[:macSize]
}
