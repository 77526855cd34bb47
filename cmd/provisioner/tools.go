package main

func toolsCommand() command { return command{name: "tools"} }
