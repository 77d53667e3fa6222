package runtimes

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	dockerimage "github.com/docker/docker/api/types/image"
	dockerregistry "github.com/docker/docker/api/types/registry"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// pullItself has the engine fetch the image, with its own mirrors, CAs and proxy.
func (d *Docker) pullItself(ctx context.Context, query image.Query) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	ref := query.Reference.Canonical()
	return d.options.Registry.WithLogins(ctx, query, func(login keychain.Login, unreadable error) error {
		options := dockerimage.PullOptions{Platform: image.FormatPlatform(query.Platform), RegistryAuth: encodeLogin(login, ref)}
		messages, err := engine.ImagePull(ctx, ref.String(), options)
		if err == nil {
			defer messages.Close()
			err = followMessages(messages, "pulling "+ref.String(), query.Progress)
		}
		return pullFailure(ctx, d.Name(), err, login, unreadable)
	})
}

// isCurrent has the engine ask the registry whether the tag still means the held image, if any.
func (d *Docker) isCurrent(ctx context.Context, query image.Query, held *image.Identity) (bool, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return false, err
	}
	ref := query.Reference
	var remote dockerregistry.DistributionInspect
	err = d.options.Registry.WithLogins(ctx, query, func(login keychain.Login, unreadable error) (err error) {
		remote, err = engine.DistributionInspect(ctx, ref.String(), encodeLogin(login, ref))
		return pullFailure(ctx, d.Name(), err, login, unreadable)
	})
	if err != nil || held == nil {
		return false, err
	}
	query.Reference = ref.Pinned(remote.Descriptor.Digest)
	found, err := d.Resolve(ctx, query)
	return err == nil && found.ID == held.ID, nil
}

func encodeLogin(login keychain.Login, ref image.Reference) string {
	if login.Anonymous() {
		return ""
	}
	encoded, _ := dockerregistry.EncodeAuthConfig(dockerregistry.AuthConfig{ // Text always encodes.
		Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken,
		RegistryToken: login.RegistryToken, ServerAddress: keychain.ServerAddress(ref.Registry),
	})
	return encoded
}

// followMessages reads the engine's report to its end, and returns the error in it.
func followMessages(stream io.Reader, activity string, progress func(image.Progress)) error {
	type measure struct{ Current, Total int64 }
	layers := map[string]measure{}
	for decoder := json.NewDecoder(stream); ; {
		var message struct {
			ID, Status, Stream, Error string
			ErrorDetail               struct{ Message string }
			ProgressDetail            measure
		}
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.ErrorDetail.Message != "":
			return errors.New(message.ErrorDetail.Message)
		case message.Error != "":
			return errors.New(message.Error)
		case strings.HasPrefix(message.Stream, "Error unpacking image"):
			return errors.New(strings.TrimSpace(message.Stream))
		case message.Status == "Downloading":
			layers[message.ID] = message.ProgressDetail
		case message.Status == "Download complete":
			layers[message.ID] = measure{layers[message.ID].Total, layers[message.ID].Total}
		}
		report := image.Progress{Message: activity}
		for _, layer := range layers {
			report.Done, report.Total = report.Done+layer.Current, report.Total+layer.Total
		}
		progress(report)
	}
}
