// Package integration holds the tests that need SDKs and drivers which the product does not depend on. It is a module
// of its own so that they stay out of the product's go.mod, and has one package for each subject.
package integration
