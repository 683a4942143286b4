package fingerprint

import "testing"

func TestTheFormIsTheStartOfSHA256(t *testing.T) {
	const abc = "fp:ba7816bf8f01cfea"
	if got := Of("abc").String(); got != abc {
		t.Errorf("Of(abc) = %s", got)
	}
	for text, want := range map[string]bool{abc: true, "FP:BA7816BF8F01CFEA": true, "fp:ba78": false, "fp:+a7816bf8f01cfea": false, "abc": false} {
		if sum, ok := Parse(text); ok != want || ok && sum != Of("abc") {
			t.Errorf("Parse(%q) = %v, %v", text, sum, ok)
		}
	}
}
