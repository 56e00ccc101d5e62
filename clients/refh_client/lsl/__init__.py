"""`refh-lsl`: a bridge between Lab Streaming Layer and the service."""
