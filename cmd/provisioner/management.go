package main

func managementCommands() []command { return nil }
