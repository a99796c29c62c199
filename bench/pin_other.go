//go:build !linux

package main

import "errors"

func pin() (unpin func() error, err error) { return nil, errors.ErrUnsupported }
