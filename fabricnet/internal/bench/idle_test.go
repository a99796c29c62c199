package bench

import (
	"context"
	"os/exec"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdleIsReportedWhenOnlySocketsRunOut(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the idle workload reads /proc")
	}
	const script = `read -r job
		case $job in
		*'"Listen"'*) echo '{"Port": "1"}' ;;
		*'"Transport":"net"'*) echo '{"Shortfall": "no ports"}' ;;
		*) echo '{"Idle": {"SetUp": 1000}}' ;;
		esac
		exec cat`
	fresh := func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, "sh", "-c", script) }
	report, err := runInProcess(t, Options{
		Match: regexp.MustCompile("^idle$"), Repeats: 2, Duration: time.Millisecond, IdleConns: 10, Fresh: fresh,
	})
	require.NoError(t, err)
	assert.Equal(t, []Omission{{Name: "idle on net", Why: "no ports"}}, report.Omitted)
	require.Len(t, report.Results, 1)
	assert.Len(t, report.Results[0].Fabricnet.Trials, 2)
	assert.Nil(t, report.Results[0].Net)
}
