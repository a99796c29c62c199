package fabricnet_test

import (
	"reflect"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
)

// Package net's types return EINVAL, or a zero value, where nothing is open.
func TestEveryMethodOfAZeroValueFailsWithoutPanic(t *testing.T) {
	for _, zero := range []any{new(fabricnet.Conn), (*fabricnet.Conn)(nil), new(fabricnet.Listener), (*fabricnet.Listener)(nil)} {
		for method, call := range reflect.ValueOf(zero).Methods() {
			var args, results []reflect.Value
			for in := range call.Type().Ins() {
				args = append(args, reflect.Zero(in))
			}
			require.NotPanics(t, func() { results = call.Call(args) }, "%T.%s", zero, method.Name)
			for _, result := range results {
				if result.Type() == reflect.TypeFor[error]() {
					err, _ := result.Interface().(error)
					require.ErrorIs(t, err, syscall.EINVAL, "%T.%s", zero, method.Name)
				} else {
					require.Zero(t, result.Interface(), "%T.%s", zero, method.Name)
				}
			}
		}
	}
}
