package httpguard

import (
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzAProblemIsWrittenAsTheLibraryWould(f *testing.F) {
	for _, text := range []string{"", "plain", `"`, `\`, "<", ">", "&", "\n", "\x7f", "é\u2028", "\xff"} {
		f.Add(text, int64(len(text)))
	}
	f.Fuzz(func(t *testing.T, text string, n int64) {
		var p Problem
		for _, field := range reflect.ValueOf(&p).Elem().Fields() {
			if field.CanInt() {
				field.SetInt(n)
			} else {
				field.SetString(text)
			}
		}
		want, err := json.Marshal(p)
		if got := p.appendJSON(nil); err != nil || string(got) != string(want) {
			t.Errorf("got %s, want %s (%v)", got, want, err)
		}
	})
}
