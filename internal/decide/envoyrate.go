package decide

import (
	"errors"
	"math"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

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
func envoyUnits() [7]envoyUnit {
	return [...]envoyUnit{
		{365 * units.Day, typev3.RateLimitUnit_YEAR, rlsv3.RateLimitResponse_RateLimit_YEAR},
		{30 * units.Day, typev3.RateLimitUnit_MONTH, rlsv3.RateLimitResponse_RateLimit_MONTH},
		{7 * units.Day, typev3.RateLimitUnit_UNKNOWN, rlsv3.RateLimitResponse_RateLimit_WEEK}, // only in a response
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
		named := unit.request == own.GetUnit() && unit.request != typev3.RateLimitUnit_UNKNOWN
		if named && times <= int64(maxOwnPeriod/unit.period) {
			monthly := times == 1 && unit.request == typev3.RateLimitUnit_MONTH
			return fusebox.Rate{N: int64(own.GetRequestsPerUnit()), Per: time.Duration(times) * unit.period, Monthly: monthly}, nil
		}
	}
	return fusebox.Rate{}, errors.New("its limit needs a unit, and a period of at most a year")
}

// envoyRate scales a rate to the shortest unit that holds its period, since Envoy ignores unit_multiplier.
// A shorter unit would advertise fewer requests than can remain.
func envoyRate(name string, rate fusebox.Rate) *rlsv3.RateLimitResponse_RateLimit {
	all := envoyUnits()
	unit := all[0]
	for _, shorter := range all {
		if shorter.period >= rate.Per {
			unit = shorter
		}
	}
	count := math.Round(float64(rate.N) * float64(unit.period) / float64(rate.Per))
	return &rlsv3.RateLimitResponse_RateLimit{
		Name: name, RequestsPerUnit: uint32(min(count, math.MaxUint32)), Unit: unit.response,
	}
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
