// Package routers tests the manual's recipes for chi, gin and echo.
package routers
