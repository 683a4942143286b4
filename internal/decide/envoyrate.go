package decide

import (
	"errors"
	"math"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
)

// maxOwnPeriod is the longest period of a descriptor's own limit.
const maxOwnPeriod = 365 * units.Day

// An envoyUnit is a unit of time, as a request and a response spell it.
type envoyUnit struct {
	period   time.Duration
	request  typev3.RateLimitUnit
	response rlsv3.RateLimitResponse_RateLimit_Unit
}

// envoyUnits lists the longest first.
func envoyUnits() [6]envoyUnit {
	return [...]envoyUnit{
		{365 * units.Day, typev3.RateLimitUnit_YEAR, rlsv3.RateLimitResponse_RateLimit_YEAR},
		{30 * units.Day, typev3.RateLimitUnit_MONTH, rlsv3.RateLimitResponse_RateLimit_MONTH},
		{units.Day, typev3.RateLimitUnit_DAY, rlsv3.RateLimitResponse_RateLimit_DAY},
		{time.Hour, typev3.RateLimitUnit_HOUR, rlsv3.RateLimitResponse_RateLimit_HOUR},
		{time.Minute, typev3.RateLimitUnit_MINUTE, rlsv3.RateLimitResponse_RateLimit_MINUTE},
		{time.Second, typev3.RateLimitUnit_SECOND, rlsv3.RateLimitResponse_RateLimit_SECOND},
	}
}

// ownRate returns the rate that a descriptor brings.
func ownRate(own *ratelimitv3.RateLimitDescriptor_RateLimitOverride) (fusebox.Rate, error) {
	times := int64(max(own.GetUnitMultiplier().GetValue(), 1))
	for _, unit := range envoyUnits() {
		if unit.request == own.GetUnit() && times <= int64(maxOwnPeriod/unit.period) {
			monthly := times == 1 && unit.request == typev3.RateLimitUnit_MONTH
			return fusebox.Rate{N: int64(own.GetRequestsPerUnit()), Per: time.Duration(times) * unit.period, Monthly: monthly}, nil
		}
	}
	return fusebox.Rate{}, errors.New("its limit needs a unit, and a period of at most a year")
}

// envoyRate spells a rate in the longest unit that divides its period. If none does, the count is scaled to a second.
func envoyRate(name string, rate fusebox.Rate) *rlsv3.RateLimitResponse_RateLimit {
	spelt := &rlsv3.RateLimitResponse_RateLimit{Name: name, RequestsPerUnit: clamp32(rate.N), Unit: rlsv3.RateLimitResponse_RateLimit_SECOND}
	if rate.Per == 7*units.Day { // only a response has this unit
		spelt.Unit = rlsv3.RateLimitResponse_RateLimit_WEEK
		return spelt
	}
	for _, unit := range envoyUnits() {
		if rate.Per%unit.period != 0 {
			continue
		}
		if spelt.Unit = unit.response; rate.Per > unit.period {
			spelt.UnitMultiplier = wrapperspb.UInt32(clamp32(int64(rate.Per / unit.period)))
		}
		return spelt
	}
	spelt.RequestsPerUnit = clamp32(int64(math.Round(float64(rate.N) / rate.Per.Seconds())))
	return spelt
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
