"""The binary form as an encoding: its media type, with its parser and its writer."""

from service.protocol.binary_replies import encode_observed
from service.protocol.binary_requests import parse_observation
from service.protocol.observation import Encoding

MEDIA_TYPE = "application/vnd.refh"

ENCODING = Encoding(MEDIA_TYPE, parse=parse_observation, encode=encode_observed)
