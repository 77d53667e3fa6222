package workload

import (
	"errors"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

// Image is an image as a container names it. The zero value stands for any.
type Image struct{ text, repository, tag, digest string }

// ParseImage reads a reference as a runtime does: nginx is docker.io/library/nginx:latest.
func ParseImage(text string) (Image, error) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		// The text is not quoted, since a mistyped one may hold a login.
		return Image{}, errors.New("want an image such as registry.example.com/app:1.2")
	}
	image := Image{text: text, repository: named.Name()}
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok {
		image.tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		image.digest = digested.Digest().String()
	}
	return image, nil
}

func (i Image) String() string { return i.text }

// isAmong compares digests if the image has one, and otherwise tags.
func (i Image) isAmong(images []string) bool {
	return i == Image{} || slices.ContainsFunc(images, func(text string) bool {
		other, err := ParseImage(text)
		switch {
		case err != nil || other.repository != i.repository:
			return false
		case i.digest != "":
			return other.digest == i.digest
		}
		return other.tag == i.tag
	})
}

func imagesOf(pod corev1.PodSpec) []string {
	var images []string
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		if !slices.Contains(images, container.Image) {
			images = append(images, container.Image)
		}
	}
	return images
}
