package store

import "context"

// A KeyKeeper is a Store that keeps the key with which waiting rooms sign their cookies.
type KeyKeeper interface {
	// SigningKey returns the stored key. If there is none, it stores the offer first.
	SigningKey(ctx context.Context, offer []byte) ([]byte, error)
}
