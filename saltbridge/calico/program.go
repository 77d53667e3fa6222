package calico

import (
	"os"

	"saltbridge/saltbridge/program"
)

// Program is one of Calico's own. It inherits only PATH and HOME, since any
// other variable could point it at another cluster.
func Program(path string, args ...string) program.Command {
	return program.Command{
		Path: path, Args: args, MaxOutput: 256 << 10,
		Env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")},
	}
}
