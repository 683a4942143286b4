package app

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// The defaults of the rules file's path and of the panel's address.
const (
	DefaultFile  = "fusebox.yaml"
	DefaultPanel = "127.0.0.1:8081"
)

// Settings are the flags of serve that do not concern its traffic.
type Settings struct {
	Files []string

	Panel, TokenFile, Tokens          string
	State, Redis, Namespace, Instance string
	Notify, NotifyFormat              string

	fromEnv bool // there are no flags, so messages name the variables
}

// Variable returns the name of a flag's environment variable.
func Variable(flag string) string {
	return "FUSEBOX_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnv returns the settings of a program that has only the variables. A path, if given, comes before FUSEBOX_FILE.
func FromEnv(path string) Settings {
	get := func(flag string) string { return os.Getenv(Variable(flag)) }
	return Settings{
		Files:        []string{cmp.Or(path, get("file"), DefaultFile)},
		Panel:        cmp.Or(get("panel"), DefaultPanel),
		TokenFile:    get("token-file"),
		Tokens:       get("tokens"),
		State:        get("state"),
		Redis:        get("redis"),
		Namespace:    get("namespace"),
		Instance:     get("instance"),
		Notify:       get("notify"),
		NotifyFormat: get("notify-format"),
		fromEnv:      true,
	}
}

// name spells a flag as the user would give it.
func (s Settings) name(flag string) string {
	if s.fromEnv {
		return Variable(flag)
	}
	return "--" + flag
}

// A SettingError means that a setting is wrong in itself, and not that something failed.
type SettingError struct{ error }

func settingErrorf(format string, args ...any) error {
	return SettingError{fmt.Errorf(format, args...)}
}
