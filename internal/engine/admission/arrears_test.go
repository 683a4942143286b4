package admission

import (
	"testing"
	"time"
)

func TestBriefOutagesDoNotGiveTheSamePermitsTwice(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		for _, prefetch := range []bool{false, true} {
			if prefetch && (algorithm == "leaky-bucket" || algorithm == "sliding-log") {
				continue
			}
			for _, phase := range []time.Duration{0, 300 * time.Millisecond, 830 * time.Millisecond} {
				onThree(t, Rule{Rate: perSecond(100), Algorithm: algorithm, Prefetch: prefetch}, func(t *testing.T, f *trio) {
					admitted := f.load(phase, 2*time.Millisecond, 1)
					for range 12 {
						f.redis.down.Store(true)
						admitted += f.load(400*time.Millisecond, 2*time.Millisecond, 1)
						f.redis.down.Store(false)
						admitted += f.load(600*time.Millisecond, 2*time.Millisecond, 1)
					}
					between(t, algorithm, admitted-int64(phase/(10*time.Millisecond)), 1100, 1500)
				})
			}
		}
	}
}

func TestAQuotaIsChargedForAllThatAnOutageAdmitted(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-log"} {
		onThree(t, Rule{Rate: perYear(2000), Algorithm: algorithm, Settle: FromCode}, func(t *testing.T, f *trio) {
			f.redis.down.Store(true)
			early := f.call(1, Request{Cost: 20})
			time.Sleep(payEvery / 4) // so the smallest charge reaches Redis first
			f.passes(0, 40)
			late := f.call(2, Request{Cost: 20})
			early.Bill.Set("l", 5, time.Now().UnixNano())
			early.Bill.Close(Succeeded, time.Now().UnixNano())
			time.Sleep(time.Minute + payEvery/2)
			f.redis.down.Store(false)
			time.Sleep(payEvery)
			between(t, algorithm+", after the outage", f.spent(), 65, 65)
			late.Bill.Close(NeverRan, time.Now().UnixNano())
			time.Sleep(payEvery)
			between(t, algorithm+", after a late refund", f.spent(), 45, 45)
		})
	}
}

func TestARefundThatComesWhileArrearsArePaidIsMadeOnce(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		onThree(t, Rule{Rate: perYear(2000), Algorithm: algorithm, Settle: FromCode}, func(t *testing.T, f *trio) {
			f.passes(1, 100)
			f.redis.down.Store(true)
			open := f.call(0, Request{Cost: 20})
			f.redis.restoring.Store(new(func() {
				open.Bill.Set("l", 5, time.Now().UnixNano())
				open.Bill.Close(Succeeded, time.Now().UnixNano())
			}))
			f.redis.down.Store(false)
			time.Sleep(3 * payEvery)
			between(t, algorithm, f.spent(), 105, 105)
		})
	}
}

func TestALongOutageIsNotPaidForWithALongBlock(t *testing.T) {
	onThree(t, Rule{Rate: perSecond(300)}, func(t *testing.T, f *trio) {
		f.redis.down.Store(true)
		f.load(30*time.Second, 20*time.Millisecond, 1)
		f.redis.down.Store(false)
		between(t, "calls within the limit", f.load(time.Second, 20*time.Millisecond, 1), 150, 150)

		f.redis.down.Store(true)
		f.load(30*time.Second, 20*time.Millisecond, 5)
		f.redis.down.Store(false)
		time.Sleep(payEvery)
		between(t, "spent after a flood", f.spent(), 300, 600)
	})
}

func TestACallThatLeavesTheQueueOfAShareOwesNothing(t *testing.T) {
	onThree(t, Rule{Rate: Rate{N: 30, Per: time.Hour}}, func(t *testing.T, f *trio) {
		f.redis.down.Store(true)
		f.passes(0, 10)
		r := f.call(0, Request{MaxWait: time.Hour})
		r.Cancel(time.Now().UnixNano())
		f.redis.down.Store(false)
		time.Sleep(payEvery)
		between(t, "spent", f.spent(), 10, 10)
	})
}

// straddle runs 12 s of load, with Redis unavailable around the start of every other second.
func (f *trio) straddle(step time.Duration) (admitted int64) {
	for range 6 {
		admitted += f.load(800*time.Millisecond, step, 1)
		f.redis.down.Store(true)
		admitted += f.load(400*time.Millisecond, step, 1)
		f.redis.down.Store(false)
		admitted += f.load(800*time.Millisecond, step, 1)
	}
	return admitted
}

func TestBriefOutagesAtTheEndOfAFixedWindowDoNotAddUp(t *testing.T) {
	rule := Rule{Rate: perSecond(100), Algorithm: "fixed-window"}
	for _, others := range []int64{0, 2} {
		for _, step := range []time.Duration{2 * time.Millisecond, 10 * time.Millisecond} {
			onThree(t, rule, func(t *testing.T, f *trio) {
				if f.limits[0].Fleet.Others.Store(others); others == 0 {
					f.limits[1], f.limits[2] = f.limits[0], f.limits[0]
				}
				between(t, "admitted of a flood", f.straddle(step), 1100, 1400)
			})
		}
	}
	onThree(t, rule, func(t *testing.T, f *trio) {
		between(t, "admitted of 75 calls a second", f.straddle(40*time.Millisecond), 900, 900)
	})
}

func TestADayBeginsAfreshAfterAnOutage(t *testing.T) {
	const day = 24 * time.Hour
	for _, zone := range []*time.Location{nil, time.UTC} {
		onThree(t, Rule{Rate: Rate{N: 30, Per: day}, Algorithm: "fixed-window", Zone: zone}, func(t *testing.T, f *trio) {
			f.passes(0, 1)
			f.passes(1, 29)
			f.redis.down.Store(true)
			between(t, "admitted by a share", f.passes(0, 30), 9, 9)
			f.redis.down.Store(false)
			time.Sleep(day)
			between(t, "admitted the next day", f.passes(0, 40), 30, 30)
		})
	}
}

func TestACallThatEndsDuringAnOutageIsSettledAfterIt(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		for _, cost := range []int64{0, 5, 50} {
			onThree(t, Rule{Rate: perYear(300), Algorithm: algorithm, Settle: FromCode}, func(t *testing.T, f *trio) {
				bill := f.call(0, Request{Cost: 20}).Bill
				f.redis.down.Store(true)
				f.passes(0, 3)
				bill.Set("l", cost, time.Now().UnixNano())
				bill.Close(Succeeded, time.Now().UnixNano())
				time.Sleep(time.Minute)
				f.redis.down.Store(false)
				time.Sleep(2 * payEvery)
				between(t, algorithm, f.spent(), cost+3, cost+3)
			})
		}
	}
}

func TestASettlementIsDroppedOnceTheQuotaHasRefilledOrIsReset(t *testing.T) {
	for name, meanwhile := range map[string]func(*testing.T, *trio){
		"refilled": func(*testing.T, *trio) { time.Sleep(61 * time.Minute) },
		"reset":    func(t *testing.T, f *trio) { t.Helper(); f.reset(t, 0) },
	} {
		onThree(t, Rule{Rate: Rate{N: 300, Per: time.Hour}, Settle: FromCode}, func(t *testing.T, f *trio) {
			bill := f.call(0, Request{}).Bill
			f.redis.down.Store(true)
			bill.Set("l", 200, time.Now().UnixNano())
			bill.Close(Succeeded, time.Now().UnixNano())
			meanwhile(t, f)
			f.redis.down.Store(false)
			time.Sleep(2 * payEvery)
			between(t, name, f.spent(), 0, 0)
		})
	}
}
