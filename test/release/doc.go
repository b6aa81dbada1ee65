// Package release checks two promises. A program that follows the latest release's manual keeps working,
// and what users stored with any release opens whole. Its tests build the releases from git history. They
// need the build tag `system`, but no root.
package release
