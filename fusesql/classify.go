package fusesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/fusebox/fusebox"
)

// Classify marks an error by what it shows about the database. Only one that shows the database or the
// connection to be unwell is left a failure, and marked [fusebox.Overloaded] if resources are short.
//
// A statement that the database turned down is [fusebox.Benign]: no rows, a violated constraint, bad data or
// syntax, a conflict between transactions. Any other error is [fusebox.Neutral], such as that of a driver which
// cannot encode an argument. It knows the codes of PostgreSQL, MySQL and MariaDB, and the messages of SQLite.
func Classify(err error) error {
	if err == nil {
		return nil
	}
	switch diagnose(err) {
	case healthy:
		return fusebox.Benign(err)
	case unknown:
		return fusebox.Permanent(fusebox.Neutral(err))
	case overloaded:
		return fusebox.Overloaded(err)
	default:
		return err
	}
}

// A diagnosis is what an error shows about the database.
type diagnosis uint8

const (
	unknown diagnosis = iota
	healthy
	unwell
	overloaded
)

func showsTrouble(err error) bool {
	d := diagnose(err)
	return d == unwell || d == overloaded
}

// A connectError is any error of making a connection, in which no user's input has a part.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }

func diagnose(err error) diagnosis {
	reported := diagnoseReply(err)
	_, connecting := errors.AsType[connectError](err)
	switch {
	case reported == overloaded:
		return overloaded
	case connecting || lostConnection(err):
		return unwell
	}
	return reported
}

func lostConnection(err error) bool {
	for _, lost := range []error{
		fusebox.ErrTimeout, context.DeadlineExceeded, io.EOF, io.ErrUnexpectedEOF,
		driver.ErrBadConn, sql.ErrConnDone, errWriteInDoubt,
	} {
		if errors.Is(err, lost) {
			return true
		}
	}
	_, network := errors.AsType[*net.OpError](err)
	_, system := errors.AsType[syscall.Errno](err)
	return network || system
}

// A stateError has an SQLSTATE, as those of the PostgreSQL drivers do.
type stateError interface {
	error
	SQLState() string
}

// mysqlError matches what go-sql-driver/mysql prints. It has the two codes as fields, which only it could read.
var mysqlError = regexp.MustCompile(`^Error (\d+)(?: \((\w{5})\))?: `)

// diagnoseReply goes by codes and by how a message begins, since the rest may quote a user's input.
func diagnoseReply(err error) diagnosis {
	if errors.Is(err, sql.ErrNoRows) {
		return healthy
	}
	if e, ok := errors.AsType[stateError](err); ok {
		return diagnoseState(e.SQLState())
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	text := err.Error()
	if codes := mysqlError.FindStringSubmatch(text); codes != nil {
		return diagnoseMySQL(codes[1], codes[2])
	}
	return diagnoseText(text)
}

func diagnoseState(state string) diagnosis {
	switch {
	case strings.HasPrefix(state, "53"):
		return overloaded
	case state == "XX000": // extensions such as PostGIS give "internal error" for bad input
		return unknown
	// The connection, a write to a standby, signing in, the database's name, a shutdown
	// or a statement's timeout, the system, its configuration, corruption.
	case hasPrefix(state, "08", "25006", "28", "3D", "57", "58", "F0", "XX"):
		return unwell
	}
	return healthy
}

// diagnoseMySQL lists the errors whose SQLSTATE is too general, or misleading.
func diagnoseMySQL(number, state string) diagnosis {
	switch number {
	case "1021", "1114", // a full disk or table
		"1037", "1041", "1135", // no memory or threads
		"1040", "1203", "1226": // too many connections or statements
		return overloaded
	case "1030", "1034", "1194", "1195", // a failed storage engine, a corrupt table
		"1290", "1836", // a read-only server
		"1317", "1927", "1969", "3024": // a statement that was killed or timed out
		return unwell
	case "1153": // a statement larger than max_allowed_packet
		return healthy
	}
	return diagnoseState(state)
}

// diagnoseText knows SQLite's messages, which its drivers share, and those of drivers that have lost a connection.
func diagnoseText(text string) diagnosis {
	switch {
	case hasPrefix(text, "database is locked", "database or disk is full", "out of memory"):
		return overloaded
	case hasPrefix(text, "disk I/O error", "database disk image is malformed", "file is not a database",
		"unable to open database file", "attempt to write a readonly database", "locking protocol",
		"invalid connection", "conn closed"):
		return unwell
	case strings.HasPrefix(text, "SQL logic error") || strings.Contains(strings.ToLower(text), "constraint"):
		return healthy
	}
	return unknown
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
