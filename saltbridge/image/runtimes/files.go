package runtimes

import (
	"context"
	"errors"

	"saltbridge/saltbridge/image"
)

func fileOrigin(context.Context, image.Query) (*origin, error) { return nil, errors.ErrUnsupported }

func (d *Docker) export(context.Context, image.Query, string) (*image.Content, error) {
	return nil, errors.ErrUnsupported
}
