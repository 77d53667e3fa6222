package release

import (
	"errors"
	"fmt"
	"strings"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/workload"
)

// ErrRefused marks an upgrade that must not be made.
var ErrRefused = errors.New("refused to upgrade Calico")

// Upgrade is one that is asked for. To has all three numbers.
type Upgrade struct {
	*Installed
	// From is what Versions found.
	From      []calico.Version
	To        calico.Version
	Manifests []manifest.Object
	// AllowUnhealthy lets it begin although some of Calico's pods are down.
	AllowUnhealthy bool
}

// Check returns why the manifests must not be applied, or else what the operator should know.
func (u Upgrade) Check() (warnings []string, err error) {
	if len(u.From) == 0 {
		return nil, fmt.Errorf("%w: the image of %s does not tell its version; give it a tag, which may go before its digest",
			ErrRefused, u.Node.Path())
	}
	warnings, err = u.checkManifests()
	if err == nil {
		err = checkSkew(u.From[0], u.To)
	}
	if err == nil {
		err = u.checkHealth()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if newUIDs := (calico.Version{3, 28}); u.From[0].Before(newUIDs) && !u.To.Before(newUIDs) {
		warnings = append(warnings, "Calico 3.28 gives projectcalico.org/v3 objects new UIDs, "+
			"so Kubernetes deletes any object that names one in its ownerReferences.")
	}
	return warnings, nil
}

// checkSkew judges by the oldest version that runs, so an upgrade that has not
// reached every node may be taken back.
func checkSkew(oldest, target calico.Version) error {
	switch least := leastBefore(target); {
	case oldest[0] != target[0]:
		return fmt.Errorf("the cluster runs %s; migrate it to Calico 3 first", Name(oldest))
	case oldest[1] > target[1]:
		return fmt.Errorf("the cluster runs %s, and Calico does not go back to an earlier minor version; correct the version",
			Name(oldest))
	case oldest.Before(least):
		return fmt.Errorf("%s accepts only %s and later, and the cluster runs %s; go to %[2]s first",
			Name(target), Name(least), Name(oldest))
	}
	return nil
}

// leastBefore is the oldest series that a release's manual says it upgrades from.
func leastBefore(target calico.Version) calico.Version {
	switch minor := target[1]; {
	case minor >= 33:
		return calico.Version{3, minor - 2}
	case minor > 15:
		return calico.Version{3, 15}
	}
	return calico.Version{3, 0}
}

// checkHealth stops only an upgrade that has not begun, since the cure for one that has may be another manifest.
func (u Upgrade) checkHealth() error {
	if u.AllowUnhealthy || len(u.From) > 1 || u.From[0].In(u.To) {
		return nil
	}
	var down []string
	for _, one := range u.Workloads {
		if one.Available < one.Wanted && imageOf(one.Pod, operatorContainer) == "" {
			down = append(down, fmt.Sprintf("%s has %d of %d pods available", one.Path(), one.Available, one.Wanted))
		}
	}
	if len(down) == 0 {
		return nil
	}
	return fmt.Errorf("%s; mend that first, or set allow_unhealthy=true if the upgrade is the cure", strings.Join(down, "; "))
}

// checkManifests makes sure that they replace the Calico that runs, and hold the version that was judged.
func (u Upgrade) checkManifests() (warnings []string, err error) {
	running, container := u.Node, nodeContainer
	if u.Operator != nil {
		running, container = *u.Operator, operatorContainer
	}
	var image string
	for _, object := range u.Manifests {
		wanted, _ := workload.StatusOf(object.Unstructured)
		switch {
		case imageOf(wanted.Pod, nodeContainer)+imageOf(wanted.Pod, operatorContainer) == "":
		case wanted.Path() != running.Path():
			return nil, fmt.Errorf("%s would add %s to a Calico that %s runs; give the manifests for an installation by %s",
				object.Place, wanted.Path(), running.Path(), u.Method())
		default:
			image = imageOf(wanted.Pod, container)
		}
	}
	version := versionOf(image)
	if u.Operator != nil {
		version = installedBy(version)
	}
	switch {
	case image == "":
		return nil, fmt.Errorf("the source does not hold %s; give the manifests for an installation by %s", running.Path(), u.Method())
	case u.Operator != nil && u.onlyOperatorMoves(image):
		return nil, fmt.Errorf("the cluster runs %s already, and the source has the newer %s; give the version that it installs, "+
			"or apply it with manifests_applied if that is the same", Name(u.To), image)
	case version == nil && u.Operator != nil:
		return []string{fmt.Sprintf("It is not known which Calico %s installs, so that is checked only afterwards.", image)}, nil
	case version == nil:
		return nil, fmt.Errorf("the source's image %s does not tell its version; give it a tag, which may go before its digest", image)
	case !u.To.In(version):
		return nil, fmt.Errorf("the source has %s, which is Calico %s and not %s; correct the source or the version",
			image, Name(version), Name(u.To))
	}
	return nil, nil
}

// onlyOperatorMoves holds where no later look could tell a finished upgrade from
// one that the new operator has yet to begin. Going back to an older one is a cure.
func (u Upgrade) onlyOperatorMoves(image string) bool {
	running, wanted := versionOf(imageOf(u.Operator.Pod, operatorContainer)), versionOf(image)
	return len(u.From) == 1 && u.From[0].In(u.To) && running != nil && wanted != nil && running.Before(wanted)
}

// installedBy is the series of Calico that an operator installs, or nil. The
// operator took two minor versions for each of Calico's, and later Calico's own.
func installedBy(operator calico.Version) calico.Version {
	switch {
	case operator == nil, operator[0] == 3:
		return operator
	case operator[0] == 1 && operator[1] >= 30 && operator[1] <= 43:
		return calico.Version{3, 26 + (operator[1]-30)/2}
	}
	return nil
}
