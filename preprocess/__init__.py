"""Readers for source layouts, generators, and the packer."""
