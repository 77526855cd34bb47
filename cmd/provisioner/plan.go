package main

func planCommand() command { return command{name: "plan"} }
