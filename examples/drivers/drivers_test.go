//go:build linux

package drivers

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// dropTime is ample for a server's close to arrive. On TCP too, a command that
// crosses it fails.
const dropTime = 300 * time.Millisecond

func TestRedisPoolSurvivesDroppedConnections(t *testing.T) {
	server := startRedis(t)
	admin := redis.NewClient(&redis.Options{Addr: server})
	defer admin.Close()
	onEachProvider(t, server, func(t *testing.T, provider, address string) {
		ctx, value := t.Context(), strings.Repeat(provider, 100_000)
		documented := Redis(address)
		defer documented.Close()
		written := func() (sum int64) { // A busy host can make any endpoint spill, so both lanes count.
			for _, lane := range fabricnet.ReadMetrics().Lanes {
				if lane.Provider == provider {
					sum += lane.BytesWritten
				}
			}
			return sum
		}
		before := written()
		require.NoError(t, documented.Set(ctx, "key", value, 0).Err())
		require.Greater(t, written()-before, int64(len(value)))

		// A retry would hide a dead connection.
		getAfterDrop := func(dial func(context.Context, string, string) (net.Conn, error)) (string, error) {
			client := redis.NewClient(&redis.Options{Addr: address, Dialer: dial, MaxRetries: -1})
			defer client.Close()
			for range 3 {
				require.NoError(t, client.Ping(ctx).Err())
			}
			require.EqualValues(t, 1, client.PoolStats().Misses, "the pool takes a live connection for dead")
			require.NoError(t, admin.ClientKillByFilter(ctx, "TYPE", "normal").Err())
			time.Sleep(dropTime)
			return client.Get(ctx, "key").Result()
		}
		got, err := getAfterDrop(documented.Options().Dialer)
		require.NoError(t, err)
		require.Equal(t, value, got)
		_, err = getAfterDrop(fabricnet.DialContext)
		assert.ErrorIs(t, err, io.EOF, "this pool no longer needs DialPooled")
	})
}

func TestRedisURLGetsTLSIfItAsks(t *testing.T) {
	plain, secure := startRedis(t), startRedisWithTLS(t)
	for server, url := range map[string]string{plain: "redis://%s", secure: "rediss://%s?skip_verify=true"} {
		onEachProvider(t, server, func(t *testing.T, provider, address string) {
			client, err := RedisURL(fmt.Sprintf(url, address))
			require.NoError(t, err)
			defer client.Close()
			before := fabricnet.ReadMetrics().Providers[provider].Dials
			require.NoError(t, client.Ping(t.Context()).Err())
			require.Greater(t, fabricnet.ReadMetrics().Providers[provider].Dials, before)
		})
	}
}

func TestRedisURLGivesUpOnASilentServer(t *testing.T) {
	t.Setenv("FABRICNET_PROVIDERS", testenv.Provider())
	client, err := RedisURL("rediss://" + testenv.Listen(t).Addr().String() + "?dial_timeout=200ms&max_retries=-1")
	require.NoError(t, err)
	defer client.Close()
	require.ErrorIs(t, client.Ping(t.Context()).Err(), context.DeadlineExceeded)
}

func TestPostgresQueriesCopiesAndSurvivesDroppedConnections(t *testing.T) {
	server := startPostgres(t)
	url := func(address string) string { return "postgres://test@" + address + "/postgres?application_name=pool" }
	onEachProvider(t, server, func(t *testing.T, provider, address string) {
		ctx := t.Context()
		pool, err := Postgres(ctx, url(address))
		require.NoError(t, err)
		defer pool.Close()
		conn, err := pool.Acquire(ctx)
		require.NoError(t, err)
		info, _ := fabricnet.InfoOf(conn.Conn().PgConn().Conn())
		conn.Release()
		require.Equal(t, provider, info.Provider)

		const rows = 100_000
		_, err = pool.Exec(ctx, "create table "+provider+" (n bigint)")
		require.NoError(t, err)
		numbers := pgx.CopyFromSlice(rows, func(i int) ([]any, error) { return []any{i + 1}, nil })
		_, err = pool.CopyFrom(ctx, pgx.Identifier{provider}, []string{"n"}, numbers)
		require.NoError(t, err)

		admin, err := pgx.Connect(ctx, url(server))
		require.NoError(t, err)
		defer admin.Close(ctx)
		var dropped, sum int64
		require.NoError(t, admin.QueryRow(ctx, "select count(pg_terminate_backend(pid)) from pg_stat_activity "+
			"where application_name = 'pool' and pid <> pg_backend_pid()").Scan(&dropped))
		require.Positive(t, dropped)
		time.Sleep(time.Second + dropTime) // pgx checks a connection that has been idle for a second.
		require.NoError(t, pool.QueryRow(ctx, "select sum(n) from "+provider).Scan(&sum))
		require.EqualValues(t, rows*(rows+1)/2, sum)

		short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err = pool.Exec(short, "select pg_sleep(1)")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, pool.Ping(ctx))
	})
}
