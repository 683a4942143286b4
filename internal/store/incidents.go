package store

import (
	"context"
	"encoding/json"
	"time"
)

// KeepIncidentsFor is how long a record is kept after it was last saved.
const KeepIncidentsFor = 30 * 24 * time.Hour

// An IncidentKeeper is a Store that keeps the records of incidents. It forgets the oldest when it is full.
type IncidentKeeper interface {
	// SaveIncidents replaces the records with the same keys.
	SaveIncidents(ctx context.Context, records []Incident) error
	// Incidents returns the records that were saved at since or later, and the time to ask from next.
	// Both times are on the store's clock.
	Incidents(ctx context.Context, since time.Time) (records []Incident, next time.Time, err error)
}

// An Incident is one process's record of an incident. Only that process saves it.
type Incident struct {
	Key  string
	Data json.RawMessage
}
