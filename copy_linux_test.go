package fabricnet_test

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestCopyOfAFileThatBypassesThePageCache(t *testing.T) {
	data := randomBytes(4 << 20)
	f, err := os.OpenFile(fileWith(t, data).Name(), os.O_RDONLY|syscall.O_DIRECT, 0)
	if errors.Is(err, syscall.EINVAL) {
		t.Skip("the temporary directory's file system has no O_DIRECT")
	}
	require.NoError(t, err)
	defer f.Close()
	client, server := testenv.Pair(t)
	sent := run(func() error {
		_, err := io.Copy(client, f)
		return errors.Join(err, client.Close())
	})
	requireReads(t, server, data)
	require.NoError(t, <-sent)
}
