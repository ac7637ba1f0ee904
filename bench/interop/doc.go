// Package interop tests ev against libraries that its own module must not depend on.
package interop
