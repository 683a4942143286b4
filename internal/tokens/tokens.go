// Package tokens reads and extends the file of named tokens that fusebox serve --tokens follows.
//
// The file holds only each token's SHA-256. A token is 130 random bits, so that needs no salt.
package tokens

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/config"
)

const (
	maxFileSize = 1 << 20
	maxName     = 200 // as for an override's author
)

// An Entry is what the file says of one token.
type Entry struct {
	adminapi.Identity
	sum [sha256.Size]byte
}

// written is an [Entry] as the file has it.
type written struct {
	Name   string `yaml:"name"`
	Role   string `yaml:"role"`
	SHA256 string `yaml:"sha256"`
}

// New makes a token, and its entry.
func New(name, role string) (token string, e Entry, err error) {
	token = rand.Text()
	sum := sha256.Sum256([]byte(token))
	e, err = written{name, role, hex.EncodeToString(sum[:])}.entry()
	return token, e, err
}

// entry never quotes a value: somebody may have pasted a token in its place.
func (w written) entry() (Entry, error) {
	name := strings.TrimSpace(w.Name)
	if name == "" || utf8.RuneCountInString(name) > maxName || config.Printable(name) != name {
		return Entry{}, fmt.Errorf("a token needs a name of up to %d printable characters", maxName)
	}
	role, err := adminapi.ParseRole(w.Role)
	if err != nil {
		return Entry{}, err
	}
	sum, err := hex.DecodeString(strings.TrimSpace(w.SHA256))
	if err != nil || len(sum) != sha256.Size {
		return Entry{}, errors.New("sha256 is the token's hash in 64 hex digits, as 'fusebox token' writes it, and not the token")
	}
	return Entry{adminapi.Identity{Name: name, Role: role}, [sha256.Size]byte(sum)}, nil
}

// Line returns the entry as a line of the file.
func (e Entry) Line() string {
	var item yaml.Node
	_ = item.Encode(written{e.Name, string(e.Role), hex.EncodeToString(e.sum[:])}) // strings always encode
	item.Style = yaml.FlowStyle
	line, _ := yaml.Marshal([]*yaml.Node{&item})
	return string(line)
}

// A list is the entries of a file.
type list []Entry

// find compares with every entry, so that the time tells nothing.
func (l list) find(token string) (id adminapi.Identity, found bool) {
	sum := sha256.Sum256([]byte(token))
	for _, e := range l {
		if subtle.ConstantTimeCompare(sum[:], e.sum[:]) == 1 {
			id, found = e.Identity, true
		}
	}
	return id, found && token != ""
}

func parse(path string, data []byte) (list, error) {
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: a file of tokens is at most %d MiB", path, maxFileSize>>20)
	}
	documents, err := config.ParseDocuments(path, data)
	if err != nil {
		return nil, err
	}
	var all list
	for _, document := range documents {
		if document.Kind != yaml.SequenceNode {
			return nil, fmt.Errorf("%s:%d: write a list, with a line - {name: ..., role: ..., sha256: ...} for each token", path, document.Line)
		}
		for _, item := range document.Content {
			e, err := parseEntry(item)
			if err == nil && slices.ContainsFunc(all, func(other Entry) bool { return other.sum == e.sum }) {
				err = errors.New("this token is already listed; keep one of the two")
			}
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, item.Line, err)
			}
			all = append(all, e)
		}
	}
	return all, nil
}

func parseEntry(item *yaml.Node) (Entry, error) {
	const keysAndValues = 6
	var w written
	if item.Decode(&w) != nil || len(item.Content) != keysAndValues {
		return Entry{}, errors.New("a token has the keys name, role and sha256, and no others")
	}
	return w.entry()
}

// read cuts a file one byte past the most that is allowed.
func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileSize+1))
}

// Add puts an entry at the end of a file, which it makes if need be.
func Add(path string, e Entry) error {
	data, err := read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := parse(path, data); err != nil {
		return err
	}
	line := e.Line()
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		line = "\n" + line
	}
	extended, _ := parse(path, append(data, line...))
	if !slices.Contains(extended, e) {
		return fmt.Errorf("%s: no line can be added, unless each token is on a line that starts with a dash, in UTF-8", path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644) //nolint:gosec // hashes are no secret
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
