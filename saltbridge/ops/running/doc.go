// Package running runs a container as a job, for the families that need one.
package running
