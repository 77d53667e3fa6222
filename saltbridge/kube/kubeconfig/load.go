// Package kubeconfig turns kubeconfigs into settings for client-go.
//
// Any value in a kubeconfig may be a secret, if only by a slip of the mouse,
// and client-go's errors quote them freely. So no error here holds a value or
// a library's text: each names the key, and says in our words what is wrong.
package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Context is what one context of a kubeconfig says.
type Context struct {
	Name, Namespace string
	// Config is as it was written. Pass it through Prepare to build a client.
	Config *rest.Config
}

// Load reads a context, by default the current one, from files that are merged
// as kubectl merges them: the first to define a name wins.
func Load(paths []string, contextName string) (Context, error) {
	merged := api.NewConfig()
	for _, path := range paths {
		file, err := loadFile(path)
		if err != nil && len(paths) > 1 {
			err = fmt.Errorf("%s: %w", path, err)
		}
		if err != nil {
			return Context{}, err
		}
		maps.Copy(file.Clusters, merged.Clusters)
		maps.Copy(file.AuthInfos, merged.AuthInfos)
		maps.Copy(file.Contexts, merged.Contexts)
		file.CurrentContext = cmp.Or(merged.CurrentContext, file.CurrentContext)
		merged = file
	}
	return choose(merged, contextName)
}

// Parse is Load for a kubeconfig that is given as text.
func Parse(text, contextName string) (Context, error) {
	file, err := decode([]byte(text))
	if err != nil {
		return Context{}, err
	}
	return choose(file, contextName)
}

func loadFile(path string) (*api.Config, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	file, err := decode(content)
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return file, clientcmd.ResolveConfigPaths(file, folder)
}

func choose(file *api.Config, asked string) (Context, error) {
	name := cmp.Or(asked, file.CurrentContext)
	context := file.Contexts[name]
	switch {
	case name == "":
		return Context{}, errors.New("it has no current context; name one with the argument context")
	case context == nil && asked != "":
		return Context{}, fmt.Errorf("it has no context %q", asked)
	case context == nil:
		return Context{}, errors.New("its current-context is none of its contexts; name one with the argument context")
	}
	if err := checkCluster(file.Clusters[context.Cluster]); err != nil {
		return Context{}, err
	}
	if err := checkUser(file.AuthInfos[context.AuthInfo]); err != nil {
		return Context{}, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return Context{}, errors.New("the context's user or cluster is not valid; `kubectl version` with this kubeconfig says why")
	}
	return Context{Name: name, Namespace: cmp.Or(context.Namespace, "default"), Config: config}, nil
}
