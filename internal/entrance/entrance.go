// Package entrance gives a waiting room what it needs from outside: the time, signing keys and its page.
package entrance

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/engine/room"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// CookiePrefix begins the name of every room's cookie.
const CookiePrefix = "fusebox-visit-"

// An Entrance is a [room.Room] as an adapter uses it: with a clock, tokens in place of tickets, and the page to show.
type Entrance struct {
	// Guard names the room.
	Guard string
	Room  *room.Room
	Now   func() int64
	// Keys returns the keys to accept. The first signs.
	Keys func(now int64) [][]byte
	// OnWait is told of each request that the room keeps from the guard.
	OnWait func(now int64)
	// Page is nil if the rules name none.
	Page *Page
	// Cookie is the name from [CookieOf].
	Cookie string
}

// CookieOf names a guard's cookie. Each has its own, since one site may have several rooms.
func CookieOf(guard string) string {
	return fmt.Sprintf("%s%08x", CookiePrefix, uint32(fingerprint.Of(guard)))
}

// Read returns the ticket in a token, or the zero one unless this room has issued it.
func (e *Entrance) Read(token string) room.Ticket {
	t, _ := room.Verify(token, e.Guard, e.Keys(e.Now()))
	return t
}

// Token signs a ticket.
func (e *Entrance) Token(t room.Ticket) string { return t.Sign(e.Keys(e.Now())[0], e.Guard) }

// leastSecret is the length in bytes under which a secret is too easy to guess, with a cookie to try guesses on.
const leastSecret = 16

// SecretIn returns the key in an environment variable. Its errors do not show the value.
func SecretIn(variable string) ([]byte, error) {
	value := strings.TrimSpace(os.Getenv(variable)) // a secret read from a file often ends in a newline
	if len(value) >= leastSecret {
		return []byte(value), nil
	}
	state := "is too short"
	if value == "" {
		state = "is not set"
	}
	const advice = "give it %d characters or more, as from openssl rand -hex 32"
	return nil, fmt.Errorf("the environment variable %s %s: "+advice, variable, state, leastSecret)
}

// maxPage bounds a page's file, which every waiting visitor is sent again and again.
const maxPage = 1 << 20

// A Page is a file that is read again every second while it is in use, so that it can be edited during a surge.
type Page struct {
	path string

	mu   sync.Mutex
	text string
	read int64
}

// OpenPage reads a page for the first time. It returns nil for an empty path.
func OpenPage(path string) (*Page, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readPage(path)
	return &Page{path: path, text: text}, err
}

// Text returns what the file last held. It is empty for a nil Page.
func (p *Page) Text(now int64) string {
	if p == nil {
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if now-p.read >= int64(time.Second) {
		p.read = now
		if text, err := readPage(p.path); err == nil {
			p.text = text
		}
	}
	return p.text
}

func readPage(path string) (string, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular(): // opening a pipe could block for ever
		return "", fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxPage:
		return "", fmt.Errorf("%s is over 1 MiB", path)
	case info.Size() == 0:
		return "", fmt.Errorf("%s is empty", path)
	}
	data, err := os.ReadFile(path)
	if err == nil && !utf8.Valid(data) {
		return "", fmt.Errorf("%s is not in UTF-8: save it again in that encoding", path)
	}
	return string(data), err
}
