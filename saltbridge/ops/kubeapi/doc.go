// Package kubeapi connects operations to Kubernetes, and gives its answers their codes.
package kubeapi
