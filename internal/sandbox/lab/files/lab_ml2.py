"""Neutron drivers that accept everything and wire nothing."""

from neutron.services.trunk.drivers import base
from neutron_lib.plugins.ml2 import api


class Trunks(base.DriverBase):
    """The trunk plugin refuses to load without a driver."""

    is_loaded = True


class BindEverything(api.MechanismDriver):
    """Without a driver that binds ports, nova fails every boot with PortBindingFailed."""

    connectivity = "l2"

    def initialize(self) -> None:
        self.trunks = Trunks("lab", interfaces=["ovs"], segmentation_types=["vlan"])

    def bind_port(self, context: api.PortContext) -> None:
        segment = context.segments_to_bind[0]
        context.set_binding(segment[api.ID], "ovs", {"port_filter": True}, status="ACTIVE")
