// Package drivers connects go-redis and pgx through fabricnet. Its tests run them
// against real servers, each behind "fabricnet forward".
package drivers

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fabricnet/fabricnet"
)

// Redis returns a client whose pool notices the connections that the server has dropped.
func Redis(address string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: address, Dialer: fabricnet.DialPooled})
}

// Postgres returns a pool for a connection string.
func Postgres(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.DialFunc = fabricnet.DialPooled
	return pgxpool.NewWithConfig(ctx, config)
}
