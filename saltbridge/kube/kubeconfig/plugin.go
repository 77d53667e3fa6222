package kubeconfig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	authv1beta1 "k8s.io/client-go/pkg/apis/clientauthentication/v1beta1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/scalar"
)

// maxPluginOutput is far more than a certificate chain and its key.
const maxPluginOutput = 1 << 20

// ErrPlugin marks the failures of a credential plugin.
var ErrPlugin = errors.New("the kubeconfig's credential plugin")

var errPluginVersion = fmt.Errorf("the apiVersion of the user's exec must be %s or %s",
	authv1.SchemeGroupVersion, authv1beta1.SchemeGroupVersion)

// plugin is a kubeconfig's "exec". client-go would run it without a deadline,
// under a lock that all its clients share, and pass on what it prints.
type plugin struct {
	command     string
	args        []string
	environment []string
}

func newPlugin(config *rest.Config) (plugin, error) {
	settings := config.ExecProvider
	// The two versions have the same fields.
	if settings.APIVersion != authv1.SchemeGroupVersion.String() && settings.APIVersion != authv1beta1.SchemeGroupVersion.String() {
		return plugin{}, errPluginVersion
	}
	if settings.InteractiveMode == api.AlwaysExecInteractiveMode {
		return plugin{}, errors.New("the user's exec needs a terminal, by its interactiveMode, and gets none")
	}
	request := authv1.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: settings.APIVersion, Kind: "ExecCredential"}}
	if settings.ProvideClusterInfo {
		request.Spec.Cluster = &authv1.Cluster{}
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil || authv1.Convert_clientauthentication_Cluster_To_v1_Cluster(cluster, request.Spec.Cluster, nil) != nil {
			return plugin{}, errors.New("cannot describe the cluster to the user's exec")
		}
	}
	info, err := json.Marshal(request)
	if err != nil {
		return plugin{}, errors.New("the cluster's extension for the user's exec is not valid")
	}
	environment := os.Environ()
	for _, variable := range settings.Env {
		environment = append(environment, variable.Name+"="+variable.Value)
	}
	return plugin{settings.Command, settings.Args, append(environment, "KUBERNETES_EXEC_INFO="+string(info))}, nil
}

// run ends the plugin and its children when ctx ends.
func (p plugin) run(ctx context.Context) (*authv1.ExecCredentialStatus, error) {
	// Until it is found, the command may be a whole command line with a password.
	path, err := exec.LookPath(p.command)
	if err != nil {
		return nil, fmt.Errorf("%w is not an executable file; "+
			"install it on the daemon's PATH, or give its full path as command and the rest as args", ErrPlugin)
	}
	// A plugin may leave an agent behind.
	command := program.Command{Path: path, Args: p.args, Env: p.environment, MaxOutput: maxPluginOutput, KeepsChildren: true}
	output, _, err := command.Output(ctx)
	var exit *exec.ExitError
	var fault string
	switch {
	case ctx.Err() != nil:
		fault = "had not answered, and was ended"
	case errors.Is(err, program.ErrTooMuchOutput):
		fault = fmt.Sprintf("printed more than %d MiB", maxPluginOutput>>20)
	case errors.As(err, &exit):
		fault = "ended with " + exit.String()
	case err != nil:
		fault = "cannot be started"
	default:
		var answer authv1.ExecCredential
		if yaml.Unmarshal([]byte(scalar.Text(output)), &answer) == nil && answer.Status != nil &&
			answer.Status.Token+answer.Status.ClientCertificateData != "" {
			return answer.Status, nil
		}
		fault = "printed no ExecCredential with a token or a certificate"
	}
	return nil, fmt.Errorf("%w, %s, %s; what it prints may be secret, so run it by hand to see why",
		ErrPlugin, filepath.Base(path), fault)
}
