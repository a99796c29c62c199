// Package drivers connects go-redis and pgx through fabricnet. Its tests run them
// against real servers, each behind "fabricnet forward".
package drivers

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fabricnet/fabricnet"
)

// Redis returns a client whose pool notices the connections that the server has dropped.
func Redis(address string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: address, Dialer: fabricnet.DialPooled})
}

// RedisURL is Redis for a URL, which asks for TLS if its scheme is rediss.
func RedisURL(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	// go-redis applies TLSConfig only in its own dialer. Without this, the password would travel in clear.
	options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := fabricnet.DialPooled(ctx, network, address)
		if err != nil || options.TLSConfig == nil {
			return c, err
		}
		// Left to the first write, the handshake would wait for the server with no deadline.
		secure := tls.Client(c, options.TLSConfig)
		if err := secure.HandshakeContext(ctx); err != nil {
			c.Close()
			return nil, err
		}
		return secure, nil
	}
	return redis.NewClient(options), nil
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
