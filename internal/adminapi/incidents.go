package adminapi

import (
	"time"

	"github.com/fusebox/fusebox"
)

// Incidents are those of the whole fleet, newest first. Unless one
// was asked for by its ID, they lack their states, keys, actions and chart.
type Incidents struct {
	Time time.Time `json:"time"`
	// Total counts those that match, listed or not.
	Total     int                `json:"total"`
	Incidents []fusebox.Incident `json:"incidents"`
	// StoreError is set if the store failed. They are then those that the instance knows.
	StoreError string `json:"store_error,omitempty"`
}
