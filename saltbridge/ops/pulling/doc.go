// Package pulling gives operations their images: the arguments, the store and the runtimes.
package pulling
