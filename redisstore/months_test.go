package redisstore_test

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

var monthSeeds = flag.Uint64("month-seeds", 1, "how many seeds the test of monthly quotas under faults runs")

const monthQuota, fleetSize = 150, 3

// An account is what one customer was served, and how far docs/reference/redis.md lets the records fall short of that.
type account struct {
	served int64
	// mayLose is the calls whose count or usage no running instance can vouch for any more.
	mayLose int64
	// phases has, for each time that the records were brought up to date, the process of each call until then.
	phases [][]*process
}

// loseData allows for the calls of dead processes that came too late for any running one to have heard of.
func (a *account) loseData() {
	for _, calls := range slices.Backward(a.phases) {
		living := slices.DeleteFunc(slices.Clone(calls), func(p *process) bool { return p.dead })
		a.mayLose += int64(len(calls) - len(living))
		if len(living) > 0 {
			return
		}
	}
}

// A process is one run of an instance.
type process struct {
	member
	dead bool
	// lossesBefore is the story's losses when it started, and lossesFound is those that it has reported.
	lossesBefore int64
	lossesFound  *atomic.Int64
	// left is what Redis last told it that each key had left.
	left map[string]int64
	// unsent is the calls that Redis may not have heard of yet, and rationed those of the current outage.
	unsent, rationed map[string]int64
}

// A monthStory spends quotas through three instances while things break.
type monthStory struct {
	t         *testing.T
	random    *rand.Rand
	server    *redistest.Server
	processes [fleetSize]*process
	started   int
	accounts  map[string]*account
	bills     []*bill
	open      []openCall
	// losses is how many times Redis has really lost data.
	losses int64
}

func (s *monthStory) start(i int) {
	s.started++
	network := redistest.NewRelay(s.t, s.server)
	store, err := redisstore.Open(network.URL()+longTimeout, nil)
	must(s.t, err)
	options := fusebox.Options{Store: store, Instance: fmt.Sprint("p", s.started), Logger: slog.New(slog.DiscardHandler)}
	lossesFound := new(atomic.Int64)
	options.OnEvent = func(e fusebox.Event) {
		if strings.Contains(e.Cause, "has lost data") {
			lossesFound.Add(1)
		}
	}
	box, err := fusebox.New(storyRules(month(monthQuota)), &options)
	must(s.t, err)
	s.t.Cleanup(func() { _ = box.Close() })
	s.processes[i] = &process{
		member: member{box, s.t, network}, lossesBefore: s.losses, lossesFound: lossesFound,
		left: map[string]int64{}, unsent: map[string]int64{}, rationed: map[string]int64{},
	}
}

// kill leaves an instance no way to tell Redis anything more, and starts another in its place.
func (s *monthStory) kill() {
	i := s.random.IntN(fleetSize)
	p := s.processes[i]
	p.network.Break(true)
	p.dead = true
	go p.Close()
	for key, calls := range p.unsent {
		s.accounts[key].mayLose += calls
	}
	for _, b := range s.bills {
		b.kill(p)
	}
	s.start(i)
}

// spend makes calls, of which the first keys get most.
func (s *monthStory) spend(calls int, outage bool) {
	s.overlap(calls/3, outage)
	for range calls {
		key := fmt.Sprint("customer-", min(s.random.IntN(8), s.random.IntN(8), s.random.IntN(8)))
		p, a := s.processes[s.random.IntN(fleetSize)], s.accounts[key]
		d, err := p.Limiter("l").Take(s.t.Context(), key, 1)
		must(s.t, err)
		if !outage {
			p.left[key] = d.Remaining
			s.checkDecision(key, d.Allowed)
		}
		if !d.Allowed {
			continue
		}
		a.served++
		p.unsent[key]++
		a.phases[len(a.phases)-1] = append(a.phases[len(a.phases)-1], p)
		if outage {
			p.rationed[key]++
			s.checkRation(p, key)
		}
	}
}

func (s *monthStory) checkDecision(key string, allowed bool) {
	if a := s.accounts[key]; allowed && a.served-a.mayLose >= monthQuota || !allowed && a.served < monthQuota {
		s.t.Fatalf("%s has had %d calls, of which %d may be lost; the next was allowed: %v", key, a.served, a.mayLose, allowed)
	}
}

func (s *monthStory) checkRation(p *process, key string) {
	most := int64(monthQuota / fleetSize) // a write-back may have told it of the key
	if left, known := p.left[key]; known {
		most = left / fleetSize
	}
	if p.rationed[key] > most {
		s.t.Fatalf("%s got %d calls of one instance in an outage, and its part was %d", key, p.rationed[key], most)
	}
}

// outage stops Redis, spends meanwhile, and then has restart bring it back.
func (s *monthStory) outage(losesData bool, restart func()) {
	s.server.Stop()
	for _, p := range s.processes {
		redistest.Eventually(s.t, "the store is down", func() bool { return p.Status().Store.State == fusebox.Down })
		clear(p.rationed)
	}
	if losesData {
		s.losses++
		for _, a := range s.accounts {
			a.loseData()
		}
		for _, b := range s.bills {
			b.loseData()
		}
	}
	s.spend(60, true)
	restart()
	for _, p := range s.processes {
		p.network.Point(s.server)
		p.network.Break(false)
	}
	s.settle()
	if losesData {
		redistest.Eventually(s.t, "the loss is in the journal", func() bool {
			events, _ := s.processes[0].Journal(s.t.Context(), "", 100)
			return slices.ContainsFunc(events, func(e fusebox.Event) bool { return strings.Contains(e.Cause, "has lost data") })
		})
	}
}

// settle waits until the count and the usage of every key agree with what it was served.
func (s *monthStory) settle() {
	for _, p := range s.processes {
		redistest.Eventually(s.t, "the store is up", func() bool {
			store := p.Status().Store
			return store.State == fusebox.Up && store.Instances >= fleetSize
		})
	}
	for _, p := range s.processes { // an instance sends what it has recorded before it lists
		redistest.Eventually(s.t, "the usage has been sent", func() bool {
			return p.Limiter("l").Usage(s.t.Context(), "", func(fusebox.KeyUsage) error { return nil }) == nil
		})
	}
	var wrong string
	defer func() {
		if wrong != "" {
			s.t.Log(wrong)
		}
	}()
	redistest.Eventually(s.t, "the records agree", func() bool {
		wrong = cmp.Or(s.disagreement(), s.wrongBill())
		return wrong == ""
	})
	for _, p := range s.processes {
		clear(p.unsent)
		if found, want := p.lossesFound.Load(), s.losses-p.lossesBefore; found > want {
			s.t.Fatalf("an instance has reported %d losses of data, and there were %d", found, want)
		}
	}
	for _, b := range s.bills {
		b.phases = append(b.phases, nil)
	}
	for _, a := range s.accounts {
		a.phases = append(a.phases, nil)
	}
}

func (s *monthStory) disagreement() string {
	l, usage := s.processes[0].Limiter("l"), map[string]int64{}
	err := l.Usage(s.t.Context(), "", func(u fusebox.KeyUsage) error {
		usage[u.Key] = u.Spent
		return nil
	})
	if err != nil {
		return err.Error()
	}
	for _, key := range slices.Sorted(maps.Keys(s.accounts)) {
		a := s.accounts[key]
		count, err := l.Peek(s.t.Context(), key)
		if err != nil {
			return err.Error()
		}
		least := a.served - a.mayLose
		if count.Spent > a.served || count.Spent < least || usage[key] > a.served || usage[key] < least {
			return fmt.Sprintf("%s: served %d, may lose %d; counted %d, usage %d", key, a.served, a.mayLose, count.Spent, usage[key])
		}
	}
	return ""
}

// replica returns a server that has copied the data.
func (s *monthStory) replica() *redistest.Server {
	replica := redistest.Start(s.t)
	replica.Do("REPLICAOF", "127.0.0.1", s.server.Port())
	redistest.Eventually(s.t, "the replica follows", func() bool {
		return strings.Contains(replica.Text("INFO", "replication"), "master_link_status:up")
	})
	return replica
}

func (s *monthStory) faults() map[string]func() {
	return map[string]func(){
		"a kill": func() {
			s.kill()
			s.settle()
		},
		"an empty restart": func() { s.outage(true, func() { s.server = redistest.Start(s.t) }) },
		"a restart from a snapshot": func() {
			s.server.Do("SAVE")
			s.spend(60, false)
			s.settle()
			s.outage(true, s.server.Restart)
		},
		"a restart with AOF": func() {
			// Under everysec, Redis holds writes back while the disk is busy, and a kill then does lose them.
			s.server.Do("CONFIG", "SET", "appendfsync", "no")
			s.server.Do("CONFIG", "SET", "appendonly", "yes")
			redistest.Eventually(s.t, "the log is written", func() bool {
				return stat(s.t, s.server, "persistence", "aof_rewrite_(?:in_progress|scheduled):") == 0
			})
			s.server.Do("CONFIG", "REWRITE")
			s.spend(60, false)
			s.settle()
			s.outage(false, s.server.Restart)
			s.server.Do("CONFIG", "SET", "appendonly", "no")
			s.server.Do("CONFIG", "REWRITE")
		},
		"a failover to a replica that lags": func() {
			replica := s.replica()
			replica.Do("REPLICAOF", "NO", "ONE")
			s.spend(60, false)
			s.settle()
			s.outage(true, func() { s.server = replica })
		},
		"a failover that loses nothing": func() {
			replica := s.replica()
			for _, p := range s.processes {
				p.cutOff()
			}
			written := stat(s.t, s.server, "replication", "master_repl_offset:")
			redistest.Eventually(s.t, "the replica has it all", func() bool {
				return stat(s.t, replica, "replication", "slave_repl_offset:") >= written
			})
			replica.Do("REPLICAOF", "NO", "ONE")
			s.outage(false, func() { s.server = replica })
		},
		"other rules": func() {
			p := s.processes[s.random.IntN(fleetSize)]
			for _, dryRun := range []bool{false, true} {
				must(s.t, p.Apply(storyRules(fusebox.Limit{Rate: fusebox.Rate{N: 1000, Per: time.Second}, DryRun: dryRun})))
				for key, a := range s.accounts {
					if a.served > 0 { // a key without a count would begin its month with this call
						p.Limiter("l").Allow(key)
					}
				}
			}
			must(s.t, p.Apply(storyRules(month(monthQuota))))
		},
	}
}

func TestServedCallsCountsAndUsageAgreeKeyByKeyWhateverBreaks(t *testing.T) {
	t.Parallel()
	for seed := range *monthSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &monthStory{t: t, random: rand.New(rand.NewPCG(seed, 0)), server: redistest.Start(t), accounts: map[string]*account{}}
			s.bills = newBills()
			for i := range 8 {
				s.accounts[fmt.Sprint("customer-", i)] = &account{}
			}
			for i := range s.processes {
				s.start(i)
			}
			s.settle()
			faults := s.faults()
			names := append(slices.Sorted(maps.Keys(faults)), "a kill")
			s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			for _, name := range names {
				t.Log(name)
				s.spend(60, false)
				if name != "a kill" {
					s.settle()
				}
				faults[name]()
			}
			s.spend(60, false)
			s.settle()
			if a := s.accounts["customer-0"]; a.served < monthQuota {
				t.Errorf("the busiest key was served only %d calls, so no quota ran out", a.served)
			}
		})
	}
}
