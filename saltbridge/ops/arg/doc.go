// Package arg holds the types of arguments that several families take.
package arg
