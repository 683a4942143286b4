package entrance

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestKeysFollowTheStoreThroughAnOutageAndALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored, failure := []byte("the fleet's"), errors.New("down")
		keys := NewKeys(t.Context(), func(_ context.Context, offer []byte) ([]byte, error) {
			if stored == nil {
				stored = offer
			}
			return stored, failure
		})
		var now int64
		later := func(d time.Duration) [][]byte {
			now += int64(d)
			keys.All(now)
			synctest.Wait()
			return keys.All(now)
		}
		own := later(0)[0]
		failure = nil
		if all := later(askAgainIn); string(all[0]) != "the fleet's" || !bytes.Equal(all[1], own) {
			t.Errorf("once the store is back, the keys are %q", all)
		}
		stored = nil
		if all := later(askEvery); len(all) != 2 || string(stored) != "the fleet's" {
			t.Errorf("after a loss, the store has %q and the instance %q", stored, all)
		}
	})
}
