package image

// Credentials are one login to a registry.
type Credentials struct {
	Username, Password string
	// IdentityToken is exchanged for access, in place of the password.
	IdentityToken string
}

// Auth holds the logins that came with a call. The store only hands it to
// sources, and never keeps it.
type Auth struct {
	// Given is for the image's own registry, and wins.
	Given *Credentials
	// ByRegistry is keyed by host[:port].
	ByRegistry map[string]Credentials
}
