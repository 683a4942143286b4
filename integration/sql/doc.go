// Package sql tests fusesql on real databases, through drivers that the product does not need.
package sql
