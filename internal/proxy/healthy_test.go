package proxy

import (
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/apptest"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestTheStarterRejectsNothingThatARealServerHasRoomFor(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for program, serverAt := range apptest.Servers() {
		tests[program] = func(t *testing.T) {
			testtool.Need(t, program)
			server := serverAt(testtool.FreeAddress(t))
			stop, err := server.Start(t.Context(), t.TempDir())
			webtest.Must(t, err)
			defer stop()
			p := withStarter(t, "http://"+server.Address, "")
			if result := apptest.HealthyLoad(t.Context(), p.url, 4*time.Second); len(result.Lost) > 0 {
				t.Errorf("of %d requests, these were lost: %v", result.Sent, result.Lost)
			}
			if extras := p.box.Switch("extras"); !extras.On() {
				t.Errorf("the switch went off; the bulkhead is %+v", webtest.Status(p.box, "app").Bulkhead)
			}
		}
	}
	together(t, tests)
}
