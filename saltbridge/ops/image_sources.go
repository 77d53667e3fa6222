package ops

import "saltbridge/saltbridge/image"

// AuthArgs are the arguments that carry registry logins.
type AuthArgs struct{}

func (a *AuthArgs) imageAuth() image.Auth { return image.Auth{} }

// imageSources connects the store to the registries and runtimes.
func imageSources(h *Host) (image.Sources, error) { return image.Sources{}, nil }
