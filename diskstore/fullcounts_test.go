//go:build linux || darwin

package diskstore

import (
	"syscall"
	"testing"
)

func TestOnAFullDiskLimitsGoOnAndAllIsSavedOnceThereIsRoom(t *testing.T) {
	inSubprocess(t, func(t *testing.T, dir string) {
		var roomy syscall.Rlimit
		must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &roomy))
		fill := func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100, Max: roomy.Max})) }
		fill() // from the start, and then again when there is a database
		s := serve(t, dir, monthly)
		for _, key := range []string{"ann", "bob"} {
			s.admits(10, 11, key)
			aSecondLater()
			s.wantSaid("counts cannot be saved")
			if status := s.Status(); status.Limits[0].KeepError == "" {
				t.Errorf("the status is %+v", status)
			}
			wantError(t, s.Limiter("l").Usage(t.Context(), "", nil), syscall.EFBIG.Error())
			s.wantUsage("previous", "[]")

			must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy))
			aSecondLater()
			aSecondLater()
			if status := s.Status(); status.Limits[0].KeepError != "" {
				t.Errorf("with room again, the status is %+v", status)
			}
			if events := s.said("may be lost"); len(events) > 0 {
				t.Errorf("nothing was lost, but: %v", events)
			}
			s = s.restart(dir, monthly)
			s.admits(0, 1, key)
			fill()
		}
		s.wantUsage("", "[{ann  10} {bob  10}]")
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy))
	})
}
