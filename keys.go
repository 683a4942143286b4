package fusebox

import (
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
)

func (v *validator) showKeys(at problem.Path, show bool, by string) {
	if show && by == "" {
		v.Addf(at.To("show_keys"), "needs by, which says what the keys are")
	}
}

// shownKey returns a key that a person wrote as it may be shown, under a rule's by and show_keys.
func shownKey(by string, show bool, key string) string {
	if show {
		return key
	}
	return admission.Redact(by, key)
}

// shownValue returns the value of a call's label as it may be shown. Unlike a key that a person wrote,
// a secret that looks like a fingerprint is still a secret.
func shownValue(by string, show bool, value string) string {
	if value != "" && fingerprint.Secret(by) && !show {
		return fingerprint.Of(value).String()
	}
	return problem.Clip(value, longestKey)
}

// spellingInForce returns the spelling under which o's key has an override already, or else recorded. One that was
// set before show_keys changed has the key in place of its fingerprint, or the reverse.
func (b *Box) spellingInForce(o Override, recorded string) string {
	if recorded == "" {
		return ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	inForce := b.overrides.inForce.of(o.Kind, o.Name)
	for _, spelling := range []string{recorded, o.Key, fingerprint.Of(recorded).String()} {
		if inForce[spelling] != nil {
			return spelling
		}
	}
	return recorded
}
