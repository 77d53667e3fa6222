package pod

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/run"
)

// Secrets is what reaches a pod without being in its manifest.
type Secrets struct {
	// Logins go into a pull secret, by registry.
	Logins map[string]image.Credentials
	// Input is the main container's.
	Input run.Secrets
}

// The keys of the Secret that holds the input. Variables are numbered, since
// their names allow more than a key does.
const (
	stdinKey       = "stdin"
	variablePrefix = "variable-"
	fromFilePrefix = "from-file-"
)

// input returns the Secret's data, and the key of each variable.
func (s Secrets) input() (data map[string][]byte, keys map[string]string) {
	data, keys = map[string][]byte{}, map[string]string{}
	variables := s.Input.Variables()
	for i, name := range slices.Sorted(maps.Keys(variables)) {
		prefix := fromFilePrefix
		if _, named := s.Input.Environment[name]; named {
			prefix = variablePrefix
		}
		keys[name] = prefix + strconv.Itoa(i)
		data[keys[name]] = []byte(variables[name])
	}
	if s.Input.Stdin != "" {
		data[stdinKey] = []byte(s.Input.Stdin)
	}
	return data, keys
}

// Refer makes a stamped manifest use the secrets, and notes them in the run.
func (r *Run) Refer(pod *corev1.Pod, secrets Secrets) error {
	data, keys := secrets.input()
	r.InputSecret = len(data) > 0
	size := 0
	for _, value := range data {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		return fmt.Errorf("the secret variables and stdin have %d bytes, and a Secret holds 1 MiB; mount larger input as a volume", size)
	}
	if r.PullSecret = len(secrets.Logins) > 0; r.PullSecret {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: r.Name})
	}
	main := &pod.Spec.Containers[0]
	var variables []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		source := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: r.inputName()}, Key: keys[name]}
		variables = append(variables, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: source}})
	}
	prependVariables(main, variables)
	if secrets.Input.Stdin != "" {
		if main.TTY {
			return errors.New("stdin cannot be sent to a container with a terminal, which never sees its end; take tty out of the override")
		}
		main.Stdin, main.StdinOnce, r.Stdin = true, true, stdinUnsent
	}
	return nil
}

func (r *Run) inputName() string { return r.Name + "-input" }

func (r *Run) secretNames() []string {
	var names []string
	if r.PullSecret {
		names = append(names, r.Name)
	}
	if r.InputSecret {
		names = append(names, r.inputName())
	}
	return names
}

func (r *Runner) createSecrets(ctx context.Context, dryRun ...string) error {
	for _, name := range r.Run.secretNames() {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: r.Run.labels()}, Immutable: new(true)}
		if name == r.Run.inputName() {
			secret.Data, _ = r.Secrets.input()
		} else {
			secret.Type = corev1.SecretTypeDockerConfigJson
			secret.Data = map[string][]byte{corev1.DockerConfigJsonKey: dockerConfig(r.Secrets.Logins)}
		}
		err := r.submit(ctx, func() error {
			_, err := r.Client.API.Secrets(r.Run.Namespace).Create(ctx, secret, metav1.CreateOptions{DryRun: dryRun})
			return err
		})
		if err != nil {
			return fmt.Errorf("cannot create the Secret %s: %w", name, err)
		}
	}
	return nil
}

func dockerConfig(logins map[string]image.Credentials) []byte {
	auths := map[string]any{}
	for registry, login := range logins {
		auths[registry] = map[string]string{"auth": base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))}
	}
	config, _ := json.Marshal(map[string]any{"auths": auths}) // Maps of text always encode.
	return config
}

// ReadSecrets gives an adopted run its input back, which is stored only in the
// cluster. The variables come back under their keys, which will do for masking.
func (r *Runner) ReadSecrets(ctx context.Context) error {
	if !r.Run.InputSecret {
		return nil
	}
	secret, err := kube.Fetch(ctx, r.Client, func() (*corev1.Secret, error) {
		return r.Client.API.Secrets(r.Run.Namespace).Get(ctx, r.Run.inputName(), metav1.GetOptions{})
	})
	if err != nil {
		return fmt.Errorf("cannot read the Secret %s: %w", r.Run.inputName(), err)
	}
	input := run.Secrets{Environment: map[string]string{}, FromFiles: map[string]string{}}
	for key, value := range secret.Data {
		switch {
		case key == stdinKey:
			input.Stdin = string(value)
		case strings.HasPrefix(key, fromFilePrefix):
			input.FromFiles[key] = string(value)
		default:
			input.Environment[key] = string(value)
		}
	}
	r.Secrets.Input = input
	return nil
}

// tieSecretsToPod lets the cluster collect the Secrets if the daemon never
// comes back. It may fail, since Remove does not rely on it.
func (r *Runner) tieSecretsToPod(ctx context.Context) {
	names := r.Run.secretNames()
	if len(names) == 0 {
		return
	}
	pod, err := r.pods().Get(ctx, r.Run.Name, metav1.GetOptions{})
	if err != nil {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":%q,"uid":%q}]}}`,
		pod.Name, pod.UID)
	for _, name := range names {
		_, _ = r.Client.API.Secrets(r.Run.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
}

func (r *Runner) removeSecrets(ctx context.Context) error {
	for _, name := range r.Run.secretNames() {
		err := r.Client.Retry(ctx, func() error {
			return unlessGone(r.Client.API.Secrets(r.Run.Namespace).Delete(ctx, name, metav1.DeleteOptions{}))
		})
		if err != nil {
			return fmt.Errorf("cannot remove the Secret %s/%s: %w", r.Run.Namespace, name, err)
		}
	}
	return nil
}
