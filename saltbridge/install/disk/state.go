package disk

// Kind is the type of a directory entry.
type Kind string

// The kinds that can be installed.
const (
	File    Kind = "file"
	Dir     Kind = "directory"
	Symlink Kind = "symlink"
	// Special is a device, pipe or socket found on the host.
	Special Kind = "special file"
)

// State is all that is managed about one path. Fields that do not apply to
// the kind are zero, so states compare with ==.
type State struct {
	Kind Kind `json:"kind"`
	// SHA256 is hexadecimal.
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Target string `json:"target,omitempty"`
	// Mode holds the Unix permission bits, with setuid, setgid and sticky.
	Mode uint32 `json:"mode,omitempty"`
	UID  int    `json:"uid,omitempty"`
	GID  int    `json:"gid,omitempty"`
	// Capabilities is the attribute security.capability, in hexadecimal.
	Capabilities string `json:"capabilities,omitempty"`
}

// Is is false for a nil state.
func (s *State) Is(kind Kind) bool { return s != nil && s.Kind == kind }

// Equal is also true for two nil states.
func (s *State) Equal(other *State) bool {
	return s == other || s != nil && other != nil && *s == *other
}

// SameContent ignores modes and owners. It is false if either state is nil.
func (s *State) SameContent(other *State) bool {
	return s != nil && other != nil && s.Kind == other.Kind && s.SHA256 == other.SHA256 && s.Target == other.Target
}

// Privileged is true with setuid, setgid or capabilities.
func (s *State) Privileged() bool { return s.Mode&0o6000 != 0 || s.Capabilities != "" }
