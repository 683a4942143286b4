package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// setScalar reads text by the type of v, never by what YAML would guess: so
// dates, times and names such as 404 or off need no quotes.
func setScalar(v reflect.Value, text string, zeroOK bool) (err error) {
	switch p := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return p.UnmarshalText([]byte(text))
	case *string:
		*p = text
		return nil
	case *bool:
		*p, err = parseBool(text, "true or false")
		return err
	case *fusebox.State:
		*p, err = parseState(text)
	case *version:
		*p, err = parseVersion(text)
	case *fusebox.Capacity:
		*p, err = parseCapacity(text)
	case *time.Duration:
		*p, err = units.ParseDuration(text)
	case *fusebox.Ratio:
		*(*float64)(p), err = units.ParseRatio(text)
	case *int, *int64:
		err = setCount(v, text)
	default:
		err = setChoice(v, text)
	}
	if err == nil && v.IsZero() && !zeroOK {
		// In Go a zero field means its default, which is not what the file says.
		return errors.New("must be above zero; remove the key to get its default")
	}
	return err
}

func parseBool(text, want string) (bool, error) {
	switch fold(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not %s", text, want)
}

// parseState takes booleans too, since tools that follow YAML 1.1 rewrite on and off as true and false.
func parseState(text string) (fusebox.State, error) {
	on, err := parseBool(text, "on or off")
	if on {
		return fusebox.On, nil
	}
	return fusebox.Off, err
}

func parseVersion(text string) (version, error) {
	if n, err := parseCount(text); err != nil || n != 1 {
		return 0, fmt.Errorf("%q is not a version that this Fusebox reads; write 1", text)
	}
	return 1, nil
}

func parseCapacity(text string) (fusebox.Capacity, error) {
	if fold(text) == "auto" {
		return fusebox.Auto, nil
	}
	n, err := parseCount(text)
	if err != nil || n == 0 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%q is not a capacity: write a number of calls above zero, or auto", text)
	}
	return fusebox.Capacity(n), nil
}

func setCount(v reflect.Value, text string) error {
	n, err := parseCount(text)
	if err == nil && v.OverflowInt(n) {
		return fmt.Errorf("%q is too large", text)
	}
	v.SetInt(n)
	return err
}

// parseCount reads 1000, 1_000 and 1e3.
func parseCount(text string) (int64, error) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 64)
	switch {
	case err != nil || n != math.Trunc(n):
		return 0, fmt.Errorf("%q is not a whole number: write digits alone, such as 1000", text)
	case n < 0:
		return 0, fmt.Errorf("%q is negative", text)
	case n >= 1<<53:
		return 0, fmt.Errorf("%q is too large", text)
	}
	return int64(n), nil
}

func setChoice(v reflect.Value, text string) error {
	names := choices(v.Type())
	i := slices.IndexFunc(names, func(name string) bool { return fold(name) == fold(text) })
	if i < 0 {
		return fmt.Errorf("%q is not one of %s%s", text, strings.Join(names, ", "), problem.Suggest(text, slices.Values(names)))
	}
	v.SetString(names[i])
	return nil
}

// choices lists the values of a type that has only a few.
func choices(t reflect.Type) []string {
	switch t {
	case reflect.TypeFor[fusebox.Algorithm]():
		return texts(fusebox.TokenBucket, fusebox.LeakyBucket, fusebox.FixedWindow, fusebox.SlidingWindow, fusebox.SlidingLog)
	case reflect.TypeFor[fusebox.MissingKey]():
		return texts(fusebox.MissingKeyShare, fusebox.MissingKeyRefuse, fusebox.MissingKeySkip)
	case reflect.TypeFor[fusebox.Scope]():
		return texts(fusebox.ScopeInstance, fusebox.ScopeFleet)
	case reflect.TypeFor[fusebox.OnStoreError]():
		return texts(fusebox.StoreErrorShare, fusebox.StoreErrorAllow, fusebox.StoreErrorRefuse)
	case reflect.TypeFor[httpguard.Cause]():
		return texts(httpguard.Causes()...)
	}
	return nil
}

func texts[T ~string](values ...T) []string {
	all := make([]string, len(values))
	for i, v := range values {
		all[i] = string(v)
	}
	return all
}

// fold makes Token_Bucket, "token bucket" and TokenBucket one word.
func fold(text string) string {
	parts := strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '-' || r == '_' || r == ' ' })
	return strings.ToLower(strings.Join(parts, ""))
}
