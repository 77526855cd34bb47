package main

func validateCommand() command { return command{name: "validate"} }
