// Package saltbridge carries the Salt side into the binary. It is at the top
// because go:embed cannot look upwards.
package saltbridge

import "embed"

// SaltFiles holds the Salt modules and the formulas.
//
//go:embed states/_modules/*.py states/_states/*.py states/_states/kube_upgrade/*.py all:formulas
var SaltFiles embed.FS
