// Package fscheck holds tests of a file system, for the directory given in -dir.
//
// The integration tests build them into a program, and run that in a guest. Without
// -dir they run on the host's temporary directory, which shows that they ask for
// nothing more than an ordinary file system gives.
package fscheck
