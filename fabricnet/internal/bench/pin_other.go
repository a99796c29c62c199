//go:build !linux

package bench

import "errors"

func pin() (unpin func() error, err error) { return nil, errors.ErrUnsupported }
